<testsuites><testsuite>
<testcase name="test.test_os.FileTests.test_access" status="run" result="completed"/>
<testcase name="test.test_os.FileTests.test_read" status="run" result="completed"><error type="OSError" message="OSError: [Errno 5] Input/output error">Traceback (most recent call last):
  File "/cpython/Lib/test/test_os.py", line 10, in test_read
OSError: [Errno 5] Input/output error
</error></testcase>
<testcase name="test.test_re.ReTests.test_split" status="run" result="completed"><failure type="AssertionError" message="AssertionError: 1 != 2">Traceback (most recent call last):
  File "/cpython/Lib/test/test_re.py", line 20, in test_split
AssertionError: 1 != 2
</failure></testcase>
</testsuite></testsuites>
