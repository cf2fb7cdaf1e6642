using RmqCore;

await using var producer = await Producer.ConnectAsync(config => config.LoadExternal());
await producer.SendManyAsync(args.Select(body => new Message(body)));
Console.WriteLine(producer.ClientId);
await Console.In.ReadToEndAsync();
