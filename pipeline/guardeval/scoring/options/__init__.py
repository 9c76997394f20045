"""The options of the commands that read finished runs."""
