using Worker.Tests;

// Stands in for a test framework, so that the repository builds with no NuGet feed. In xUnit, each of these is a [Fact].
Func<BillingTests, Task>[] tests =
[
    test => test.AnOrderIsInvoiced(),
    test => test.AMalformedOrderBecomesADeadLetter(),
    test => test.AnOrderWhoseInvoiceIsRefusedIsRetried(),
];
foreach (Func<BillingTests, Task> run in tests)
{
    using var test = new BillingTests();
    await run(test);
}

Console.WriteLine($"worker: {tests.Length} passed");
