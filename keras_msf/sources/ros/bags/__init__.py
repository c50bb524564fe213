"""Reading ROS bags: choosing topics, and pairing colour with depth."""
