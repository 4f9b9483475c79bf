"""Problems, the model contract, statistics and results: plain data and mathematics."""
