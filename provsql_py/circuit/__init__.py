"""Gates, their text form, and plates: many rows of one shape held as a template and columns."""
