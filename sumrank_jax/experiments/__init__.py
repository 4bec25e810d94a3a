"""Systems x datasets: runs, tables and a report."""
