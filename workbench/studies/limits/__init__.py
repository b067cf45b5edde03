"""What limits a job: sensitivity, bottlenecks, exposed time and failures."""
