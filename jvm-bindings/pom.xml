<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.lancet</groupId>
    <artifactId>lancet-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>lancet-bindings</artifactId>

  <dependencies>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-javalite</artifactId>
      <version>${protobuf.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>io.github.ascopes</groupId>
        <artifactId>protobuf-maven-plugin</artifactId>
        <version>3.10.3</version>
        <configuration>
          <protocVersion>${protobuf.version}</protocVersion>
          <liteOnly>true</liteOnly>
          <incrementalCompilation>true</incrementalCompilation>
          <embedSourcesInClassOutputs>false</embedSourcesInClassOutputs>
          <sourceDirectories><sourceDirectory>${project.basedir}/../proto</sourceDirectory></sourceDirectories>
        </configuration>
        <executions>
          <execution><goals><goal>generate</goal></goals></execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
