"""File formats. Readers name the file and line of an error, and writes are atomic."""
