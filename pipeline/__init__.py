"""Evaluate guard models on the GuardReasoner-VL suite."""
