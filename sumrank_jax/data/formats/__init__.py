"""File formats. Readers name the file and line of a fault; a written file appears whole or not at all."""
