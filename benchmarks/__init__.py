"""Measurements. Run each as root from the checkout: .venv/bin/python -m benchmarks.NAME"""
