import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.Collectors;
import org.apache.lucene.analysis.Analyzer;
import org.apache.lucene.analysis.CharArrayMap;
import org.apache.lucene.analysis.FilteringTokenFilter;
import org.apache.lucene.analysis.TokenStream;
import org.apache.lucene.analysis.Tokenizer;
import org.apache.lucene.analysis.tokenattributes.CharTermAttribute;
import org.apache.lucene.analysis.util.CharTokenizer;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.Term;
import org.apache.lucene.sandbox.search.CombinedFieldQuery;
import org.apache.lucene.search.BooleanClause.Occur;
import org.apache.lucene.search.BooleanQuery;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.MatchNoDocsQuery;
import org.apache.lucene.search.PrefixQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreDoc;
import org.apache.lucene.search.TopScoreDocCollectorManager;
import org.apache.lucene.store.Directory;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.QueryBuilder;

/**
 * The benchmark's Lucene peer. With {@code INDEX COLUMN} it speaks the protocol in core.py. With
 * {@code INDEX COLUMN build} it indexes each line of its input as a document, with its first words
 * as a title.
 */
public final class LuceneSearch {
  private static final int TOP = 10;
  private static final int SLOP = 3;
  private static final String TITLE = "title";
  private static final int TITLE_WORDS = 6;
  private static final float TITLE_WEIGHT = 3;

  private LuceneSearch() {}

  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[0]);
    try (Analyzer analyzer = new Vocabulary(folder.resolve("vocabulary.tsv"));
        Directory index = new MMapDirectory(folder);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      if (args.length > 2 && args[2].equals("build")) {
        build(index, analyzer, args[1], input);
      } else {
        serve(index, analyzer, args[1], input);
      }
    }
  }

  private static void build(Directory index, Analyzer analyzer, String column, BufferedReader input)
      throws IOException {
    IndexWriterConfig config = new IndexWriterConfig(analyzer).setRAMBufferSizeMB(512);
    try (IndexWriter writer = new IndexWriter(index, config)) {
      for (String line; (line = input.readLine()) != null; ) {
        String title =
            Arrays.stream(line.split(" ", TITLE_WORDS + 1))
                .limit(TITLE_WORDS)
                .collect(Collectors.joining(" "));
        writer.addDocument(
            Arrays.asList(
                new TextField(column, line, Field.Store.NO),
                new TextField(TITLE, title, Field.Store.NO)));
      }
      writer.forceMerge(1);
    }
  }

  private static void serve(Directory index, Analyzer analyzer, String column, BufferedReader input)
      throws IOException {
    try (DirectoryReader reader = DirectoryReader.open(index)) {
      IndexSearcher searcher = new IndexSearcher(reader);
      searcher.setQueryCache(null);
      QueryBuilder builder = new QueryBuilder(analyzer);
      for (String line; (line = input.readLine()) != null; ) {
        String[] request = line.split("\t", 3);
        long started = System.nanoTime();
        Query query = parse(builder, column, request[1], request[2]);
        Object answer = search(searcher, request[0], query);
        long nanoseconds = System.nanoTime() - started;
        System.out.println(nanoseconds + "\t" + format(answer));
        System.out.flush();
      }
    }
  }

  private static Query parse(QueryBuilder builder, String column, String kind, String text) {
    Query query;
    switch (kind) {
      case "term":
      case "union":
        query = builder.createBooleanQuery(column, text, Occur.SHOULD);
        break;
      case "intersection":
        query = builder.createBooleanQuery(column, text, Occur.MUST);
        break;
      case "phrase":
        query = builder.createPhraseQuery(column, text);
        break;
      case "proximity":
        query = builder.createPhraseQuery(column, text, SLOP);
        break;
      case "prefix":
        query = new PrefixQuery(new Term(column, text));
        break;
      case "BM25F":
        query = combined(builder.getAnalyzer(), column, text);
        break;
      default:
        throw new IllegalArgumentException("unknown kind " + kind);
    }
    return query == null ? new MatchNoDocsQuery() : query;
  }

  /** A query of Lucene's takes all its terms for synonyms, so each term has its own. */
  private static Query combined(Analyzer analyzer, String column, String text) {
    BooleanQuery.Builder any = new BooleanQuery.Builder();
    for (String word : text.split(" ")) {
      BytesRef term = new BytesRef(((Vocabulary) analyzer).terms.get(word));
      CombinedFieldQuery.Builder fields = new CombinedFieldQuery.Builder().addTerm(term);
      any.add(fields.addField(column).addField(TITLE, TITLE_WEIGHT).build(), Occur.SHOULD);
    }
    return any.build();
  }

  private static Object search(IndexSearcher searcher, String task, Query query)
      throws IOException {
    switch (task) {
      case "count":
        return searcher.count(query);
      case "top10":
        // By default Lucene counts a thousand hits before it skips any.
        return searcher.search(query, new TopScoreDocCollectorManager(TOP, null, TOP, false))
            .scoreDocs;
      default:
        throw new IllegalArgumentException("unknown task " + task);
    }
  }

  private static String format(Object answer) {
    if (answer instanceof Integer) {
      return answer.toString();
    }
    return Arrays.stream((ScoreDoc[]) answer)
        .map(hit -> Float.toString(hit.score))
        .collect(Collectors.joining(","));
  }

  /** Splits text as Lance does, and looks up the term that Lance makes of each word. */
  private static final class Vocabulary extends Analyzer {
    private final CharArrayMap<String> terms = new CharArrayMap<>(1 << 19, false);

    Vocabulary(Path file) throws IOException {
      for (String line : Files.readAllLines(file)) {
        String[] pair = line.split("\t");
        terms.put(pair[0], pair[1]);
      }
    }

    @Override
    protected TokenStreamComponents createComponents(String column) {
      Tokenizer words =
          CharTokenizer.fromTokenCharPredicate(
              c -> Character.isLetterOrDigit(c) || Character.getType(c) == Character.OTHER_NUMBER);
      return new TokenStreamComponents(words, new Lookup(words, terms));
    }
  }

  /** A word without a term is a stop word or too long. It leaves a gap in the positions. */
  private static final class Lookup extends FilteringTokenFilter {
    private final CharTermAttribute word = addAttribute(CharTermAttribute.class);
    private final CharArrayMap<String> terms;

    Lookup(TokenStream words, CharArrayMap<String> terms) {
      super(words);
      this.terms = terms;
    }

    @Override
    protected boolean accept() {
      String term = terms.get(word.buffer(), 0, word.length());
      if (term != null) {
        word.setEmpty().append(term);
      }
      return term != null;
    }
  }
}
