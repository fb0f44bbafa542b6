"""Modelled time. Nothing here is measured on a card."""
