"""Commands that tidy, erase and repair what is stored."""
