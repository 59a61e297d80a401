"""An agent with a memory in Chroma, whose client is recorded by `runreel.recorded`."""

import os

import chromadb

import runreel

runreel.init(service="memory")
client = runreel.recorded(chromadb).HttpClient(host="127.0.0.1", port=int(os.environ["PORT"]))
notes = client.get_or_create_collection("notes", embedding_function=None)
NEAREST = int(os.environ["NEAREST"])


@runreel.agent
def handle(number):
    place = [1.0, number / 7, number % 3]
    notes.add(ids=[f"n{number}"], embeddings=[place], documents=[f"Note {number}."])
    found = notes.query(query_embeddings=[place], n_results=NEAREST, include=["embeddings"])
    return notes.name, notes.count(), found["ids"], float(found["embeddings"][0].sum())


if __name__ == "__main__":
    for number in range(20):
        handle(number)
