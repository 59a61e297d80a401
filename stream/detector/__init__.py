"""The learned detector of silent failures: its features, its weights and its score."""
