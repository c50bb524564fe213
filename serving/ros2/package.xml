<?xml version="1.0"?>
<package format="3">
  <name>keras_msf_ros</name>
  <version>0.1.0</version>
  <description>Starts the semantic segmentation node of keras_msf, which pip installs.</description>
  <!-- ROS requires an address, and the project has none. -->
  <maintainer email="none@example.invalid">keras_msf</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
