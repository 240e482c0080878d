"""Imports frozen TensorFlow graphs and SavedModels, without TensorFlow."""
