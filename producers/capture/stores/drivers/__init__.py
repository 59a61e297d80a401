"""What is particular to each store's client, one file a driver."""
