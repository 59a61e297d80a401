// An agent as docs/proxy.md sets one up. Arguments: the gateway's address, a run id, a question.
import OpenAI from "openai";

const [gateway, runId, question] = process.argv.slice(2);
const headers = { "x-runreel-run-id": runId, "x-runreel-service": "node-shop" };
const client = new OpenAI({ baseURL: `${gateway}/proxy/openai`, defaultHeaders: headers });
const tell = async (what, body) => {
  const options = { method: "POST", headers, body: JSON.stringify(body) };
  return (await fetch(`${gateway}/proxy/-/${what}`, options)).json();
};

await tell("start", { input: question });
let outcome;
try {
  const messages = [{ role: "user", content: question }];
  const first = await client.chat.completions.create({ model: "gpt-4o-mini", messages });
  messages.push(first.choices[0].message, { role: "user", content: "And then?" });
  const stream = await client.chat.completions.create({ model: "gpt-4o-mini", messages, stream: true });
  outcome = { output: first.choices[0].message.content };
  for await (const chunk of stream) outcome.output += chunk.choices[0]?.delta.content ?? "";
} catch (error) {
  outcome = { error: { type: error.constructor.name, message: error.message } };
}
console.log(JSON.stringify({ ...outcome, ...(await tell("end", outcome)) }));
