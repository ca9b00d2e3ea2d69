"""Kills, pauses and cuts off three brokers and their database, and checks what clients got."""
