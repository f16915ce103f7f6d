-- From 0.1.0 to the current version.

@restated@
