"""Questions to a posterior: exact where a rule applies, and otherwise from draws."""
