"""Cuts a program into stages whose shapes can be made static, and compiles each for the shapes that occur."""
