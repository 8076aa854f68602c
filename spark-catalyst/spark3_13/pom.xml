<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.lancet</groupId>
    <artifactId>lancet-catalyst</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>lancet-catalyst-spark3_13</artifactId>

  <properties>
    <line>spark3_13</line>
    <spark.major>spark3</spark.major>
    <spark.version>3.4.3</spark.version>
    <scala.binary>2.13</scala.binary>
    <scala.version>2.13.8</scala.version>
  </properties>
</project>
