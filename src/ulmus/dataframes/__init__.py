"""Data frames in memory: conversion between libraries, and parsing of their columns."""

__all__: list[str] = []
