"""The Python interface. Nothing else imports scikit-learn."""
