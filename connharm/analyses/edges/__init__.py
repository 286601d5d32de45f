"""Where in the brain a group or a score makes a difference: connections, regions, subnetworks."""
