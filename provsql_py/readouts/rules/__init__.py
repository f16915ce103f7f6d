"""Exact rules on circuits without evidence: from gates to laws, moments and probabilities."""
