"""The hedge of a sold option under Heston's model that has the least CVaR after trading costs."""
