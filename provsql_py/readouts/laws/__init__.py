"""Laws of one real variable, and the ways to make new ones from them. None knows of gates."""
