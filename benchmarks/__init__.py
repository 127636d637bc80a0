"""Speed and accuracy, measured through the code that users run: python -m benchmarks --help"""
