"""Tests of the readers that `rowfold types` generates."""
