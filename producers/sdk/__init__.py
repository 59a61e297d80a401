"""What an agent's author calls, and the recording of a run."""
