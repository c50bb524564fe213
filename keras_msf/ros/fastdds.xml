<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS sends through 0.5 MB of shared memory by default, and one frame's outputs take 6.5 MB at 640x480.
     A best-effort subscriber such as Nav2's then loses what does not fit. The built-in transports stay as they are. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="segmentation" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
