{{GREETING}}, world
