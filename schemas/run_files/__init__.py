"""The run file, which `runreel export` writes."""
