<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.lancet</groupId>
    <artifactId>lancet-catalyst</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>lancet-catalyst-spark3_12</artifactId>

  <properties>
    <line>spark3_12</line>
    <spark.major>spark3</spark.major>
    <spark.version>3.4.4</spark.version>
    <scala.binary>2.12</scala.binary>
    <scala.version>2.12.17</scala.version>
  </properties>
</project>
