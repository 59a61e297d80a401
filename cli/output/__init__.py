"""What the commands print: text, tables, progress, transcripts and verdicts."""
