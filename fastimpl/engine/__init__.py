"""Training and prediction, beneath the public classes. Start reading at learner.py."""
