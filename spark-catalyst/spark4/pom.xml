<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.lancet</groupId>
    <artifactId>lancet-catalyst</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>lancet-catalyst-spark4</artifactId>

  <properties>
    <line>spark4</line>
    <spark.major>spark4</spark.major>
    <spark.version>4.1.4</spark.version>
    <scala.binary>2.13</scala.binary>
    <scala.version>2.13.17</scala.version>
    <maven.compiler.release>17</maven.compiler.release>
  </properties>
</project>
