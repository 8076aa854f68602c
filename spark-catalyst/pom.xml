<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.lancet</groupId>
    <artifactId>lancet-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>lancet-catalyst</artifactId>
  <packaging>pom</packaging>

  <!-- Each module compiles src/ for one line of Spark and Scala, into a package of its own. -->
  <modules>
    <module>spark3_12</module>
    <module>spark4</module>
  </modules>

  <dependencies>
    <dependency>
      <groupId>io.lancet</groupId>
      <artifactId>lancet-connector</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_${scala.binary}</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
      <exclusions>
        <exclusion><groupId>com.google.protobuf</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.rocksdb</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>spark3_13</id>
      <activation><property><name>!skipSpark3_13</name></property></activation>
      <modules><module>spark3_13</module></modules>
    </profile>
    <profile>
      <id>line</id>
      <activation><file><missing>src</missing></file></activation>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-antrun-plugin</artifactId>
            <version>3.1.0</version>
            <executions>
              <execution>
                <phase>generate-sources</phase>
                <goals><goal>run</goal></goals>
                <configuration>
                  <target>
                    <delete dir="${project.build.directory}/scala"/>
                    <copy todir="${project.build.directory}/scala" preservelastmodified="true" encoding="UTF-8">
                      <fileset dir="../src/main/scala"/>
                      <fileset dir="../src/${spark.major}/scala"/>
                      <filterchain>
                        <replacestring from="package io.lancet.spark.catalyst" to="package io.lancet.spark.catalyst.${line}"/>
                      </filterchain>
                    </copy>
                  </target>
                </configuration>
              </execution>
            </executions>
          </plugin>
          <plugin>
            <groupId>net.alchim31.maven</groupId>
            <artifactId>scala-maven-plugin</artifactId>
            <version>4.9.5</version>
            <configuration>
              <scalaVersion>${scala.version}</scalaVersion>
              <sourceDir>${project.build.directory}/scala</sourceDir>
              <checkMultipleScalaVersions>false</checkMultipleScalaVersions>
              <args><arg>-Ywarn-unused:imports,locals,privates</arg></args>
            </configuration>
            <executions>
              <execution><goals><goal>compile</goal></goals></execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
