"""Commands that count, group, price, flag and score stored runs."""
