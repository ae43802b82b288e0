"""Adapters for tools that read XGBoost's models. Each `adapt` runs when its tool is imported.

A tool assumes that a model means what it would in XGBoost. Where ours means more, the adapter
gives the tool what it needs or refuses, so that no answer is silently wrong.
"""
