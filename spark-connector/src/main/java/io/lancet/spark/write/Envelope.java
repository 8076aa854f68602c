package io.lancet.spark.write;

import java.io.Serializable;
import org.apache.spark.sql.connector.write.WriterCommitMessage;

/** Carries what a task wrote from its executor to the driver. */
public interface Envelope extends Serializable {
  WriterCommitMessage seal(byte[] written);

  byte[] open(WriterCommitMessage result);
}
