"""The kinds of ensemble member: `window`, `local` and `neural`, with their protocol in `base`.

A new kind needs a module here, an entry in `forecast.candidates` and one in `forecast.records`.
"""
