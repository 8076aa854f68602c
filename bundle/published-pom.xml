<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.lancet</groupId>
  <artifactId>lancet-spark</artifactId>
  <version>0.1.0</version>
  <name>Lancet</name>
  <description>The Apache Spark connector for Lance tables. It needs nothing but Spark.</description>
  <licenses>
    <license>
      <name>Apache-2.0</name>
      <url>https://www.apache.org/licenses/LICENSE-2.0.txt</url>
    </license>
  </licenses>
</project>
