"""The file layouts of the GuardReasoner papers."""
