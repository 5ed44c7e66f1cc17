"""Past streams: a backtest runs any events under any manifest, and a reproduction follows what a run logged."""
