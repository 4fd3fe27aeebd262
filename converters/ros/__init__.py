"""ROS 2 bags as sequences: their images, their cameras, and the camera's path from tf."""
