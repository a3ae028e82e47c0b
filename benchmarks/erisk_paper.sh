#!/bin/sh
# Repeats the runs of Burdisso, Errecalde and Montes-y-Gómez, "UNSL at eRisk 2019".
#
# Run it in a folder that has each collection's XML in a subfolder, and its truth in SUBFOLDER.txt:
#
#   t1-train, t1-train-test  the "train" and "test" folders of 2019's anorexia training data
#   depression               2018's depression training data
#   t1, t2, t3               2019's test data for each task; t3.txt holds the questionnaires
#
# The authors collected their own self-harm posts and tweets, which are no part of eRisk's data.
# Supply yours as reddit.jsonl and tweets.jsonl, with lines such as
# {"label": "positive", "text": "..."}. Only run 3 of task 2 does without them.
#
# Compare the output with the paper's Tables 1 and 3 (task 1), 4 and 6 (task 2), and 7 and 8
# (task 3). The default sigma, lambda and rho are the paper's, but the tokeniser and the rule for
# bigrams are Lowtide's own, so expect small differences. A raw cut-off of 0.3 can remove every
# term. If it does, drop --raw-cutoff to cut at 0.3 of each category's largest value.

for name in t1-train t1-train-test depression; do
  lowtide text documents $name --truth $name.txt > $name.jsonl
  lowtide text documents $name --truth $name.txt --only negative > $name-negative.jsonl
done

run() {  # collection, task, run, training options, training files
  collection=$1 task=$2 model=$1-$3.ss3 options=$4; shift 4
  cat "$@" > training.jsonl
  lowtide text train training.jsonl --out $model --positive positive --negative negative $options
  lowtide text evaluate $collection --truth $collection.txt --task $task --model $model --policy paper
}

run t1 anorexia 0 "--ngrams 1 --cutoff 0" t1-train.jsonl
run t1 anorexia 1 "--ngrams 2 --cutoff 0" t1-train.jsonl
run t1 anorexia 2 "--ngrams 1 --cutoff 0" t1-train.jsonl t1-train-test.jsonl
run t1 anorexia 3 "--ngrams 2 --cutoff 0" t1-train.jsonl t1-train-test.jsonl
run t1 anorexia 4 "--ngrams 1 --cutoff 0.3 --raw-cutoff" t1-train.jsonl t1-train-test.jsonl

run t2 self_harm 0 "--ngrams 1 --cutoff 0" reddit.jsonl t1-train-negative.jsonl
run t2 self_harm 1 "--ngrams 2 --cutoff 0" reddit.jsonl t1-train-negative.jsonl
run t2 self_harm 2 "--ngrams 1 --cutoff 0.3 --raw-cutoff" reddit.jsonl tweets.jsonl depression-negative.jsonl
run t2 self_harm 3 "--ngrams 1 --cutoff 0" t1-train.jsonl depression.jsonl
run t2 self_harm 4 "--ngrams 1 --cutoff 0" t1-train.jsonl depression.jsonl reddit.jsonl t1-train-negative.jsonl

lowtide text train depression.jsonl --out t3.ss3 --positive positive --negative negative --ngrams 1 --cutoff 0
lowtide text questionnaire t3 --truth t3.txt --model t3.ss3
