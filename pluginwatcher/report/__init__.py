"""What the commands print and write: text for a terminal, JSON, JUnit and the streams."""
