"""Reading data, and resolving its dimensions and labels."""
