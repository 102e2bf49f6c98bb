"""The models and algorithms of the LDA estimators."""
